// Joins the finished modules into a model folder, as the format's own tools write it.
#pragma once

#include "quant/convert/job_folder.hpp"
#include "quant/convert/options.hpp"

namespace quantcheck::quant {

ModelLayout output_layout(const Model& model, const ConvertOptions& options);
std::filesystem::path module_file(const JobFolder& job, std::size_t index);

// Throws an InputError if the model would replace files there that are not the job's, or mix with other weights.
void require_room(const JobFolder& job, const Model& model, const std::filesystem::path& destination);

// config.json comes last, so an unfinished folder does not pass for a model.
void compile_model(JobFolder& job, const Model& model, const ConvertOptions& options,
                   const std::filesystem::path& destination);

}  // namespace quantcheck::quant

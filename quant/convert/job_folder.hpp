// A conversion's output folder. Work files are never overwritten: a step writes new ones, then job.json is replaced in
// one rename, and only then do the old ones go. So the job is whole at every moment.
#pragma once

#include <filesystem>
#include <functional>
#include <set>

#include "quant/convert/job_state.hpp"

namespace quantcheck::quant {

// Of a file's size and content.
std::string digest_file(const std::filesystem::path& path);

class JobFolder {
 public:
  // Makes the folder, and holds it until the process ends or this does. Throws an InputError if another has it.
  explicit JobFolder(const std::filesystem::path& folder);
  ~JobFolder();
  JobFolder(const JobFolder&) = delete;
  JobFolder& operator=(const JobFolder&) = delete;

  [[nodiscard]] const std::filesystem::path& path() const { return folder_; }
  [[nodiscard]] std::filesystem::path job_file() const;
  [[nodiscard]] std::filesystem::path claims_file() const;
  [[nodiscard]] bool has_job() const;
  [[nodiscard]] std::vector<std::string> foreign_entries() const;

  // Throws an InputError if job.json, or a file that it lists, is damaged.
  void load();
  // Removes what jobs wrote here, in `destination` and as `measurement`, if it is still as they wrote it.
  void clear(const std::filesystem::path& destination, const std::filesystem::path& measurement);
  void commit();

  [[nodiscard]] std::filesystem::path work_file(const std::string& name) const;
  // From the next commit on, a file is part of the job or is not.
  void keep(const std::filesystem::path& file);
  void drop(const std::filesystem::path& file);
  void drop_work_files();

  // These are never removed or replaced, whoever wrote them.
  void spare(std::set<std::filesystem::path> inputs) { inputs_ = std::move(inputs); }
  // Throws an InputError if there is a file that no job here wrote, or that has changed since.
  void require_replaceable(const std::filesystem::path& file) const;
  // For any file but a work file. It notes the content, so that a later job knows whose the file is.
  void produce(const std::filesystem::path& file, const std::function<void(const std::filesystem::path&)>& write);

  JobState state;

 private:
  [[nodiscard]] std::string name_of(const std::filesystem::path& file) const;
  void remove_leftovers() const;
  void read_claims();
  void claim(const std::filesystem::path& file, const std::string& digest);
  [[nodiscard]] bool is_own(const std::filesystem::path& file) const;

  std::filesystem::path folder_;
  int lock_ = -1;
  std::map<std::string, std::string> claims_;  // The digest of each file; empty until it is whole.
  std::set<std::filesystem::path> inputs_;
};

}  // namespace quantcheck::quant

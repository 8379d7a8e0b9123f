// `worker`.
#include <iostream>
#include <thread>

#include "cli/commands.hpp"
#include "cli/pipeline.hpp"
#include "io/printable.hpp"
#include "io/scratch_folder.hpp"
#include "quant/remote/dispatcher.hpp"

namespace quantcheck::cli {
namespace {

struct WorkerFlags {
  PipelineFlags pipeline{OutputFile::json("")};  // It writes no report.
  std::string address = "127.0.0.1:50051";
  std::string certificate;
  std::string key;
  std::string token_file;
  double most_mebibytes = 16384;
  int most_units = 4;
  bool ends_with_input = false;
};

void run_worker(const WorkerFlags& flags) {
  constexpr double kMebibyte = 1 << 20;
  require(quant::is_loopback(flags.address) || (!flags.key.empty() && !flags.token_file.empty()),
          "{} is not a loopback address, so it needs --tls-cert, --tls-key and --token-file", flags.address);
  const auto content = [](const std::string& path) {
    const std::string text = path.empty() ? "" : read_file(path);
    require(path.empty() || !text.empty(), "{} is empty", path);
    return text;
  };
  quant::Listener listener{flags.address,
                           content(flags.certificate),
                           content(flags.key),
                           quant::read_token(flags.token_file),
                           static_cast<Index>(flags.most_mebibytes * kMebibyte),
                           flags.most_units};
  const quant::Transport& transport = quant::load_transport(flags.pipeline.runtime.installation);
  Pipeline pipeline(flags.pipeline);
  quant::Fallback fallback(pipeline.runtime, {});
  const ScratchFolder units;
  listener.folder = units / "";
  listener.on_listening = [&](int port) {
    say(fmt::format("Listening on {}:{}", flags.address.substr(0, flags.address.rfind(':')), port));
  };
  listener.answer = [&](const std::filesystem::path& request, const std::filesystem::path& reply) {
    quant::answer_unit(request, reply, quant::maker_name(pipeline.runtime.device.kind),
                       [&](const quant::Unit::Member& matrix, const quant::Factor& factor) {
                         const std::string name = printable_line(matrix.name);
                         std::ignore = matrix.target.layer_for(matrix.weights->shape()[0], matrix.weights->shape()[1]);
                         say("Encoding " + name);
                         return fallback.quantize(name, *matrix.weights, factor, matrix.target);
                       });
  };
  if (flags.ends_with_input) {
    std::thread([] {
      std::cin.ignore(std::numeric_limits<std::streamsize>::max());
      Temporary::remove_all();
      std::_Exit(0);
    }).detach();
  }
  transport.serve(listener);
}

}  // namespace

void add_worker_command(CLI::App& app, int& /*status*/) {
  constexpr double kMostMebibytes = 1 << 30;
  const auto flags = std::make_shared<WorkerFlags>();
  CLI::App& command = *app.add_subcommand("worker", "Encode layers for `convert --workers`, until it is stopped");
  command.add_option("--listen", flags->address, "HOST:PORT; the port 0 takes any free one")->capture_default_str();
  CLI::Option* certificate = command.add_option("--tls-cert", flags->certificate, "Its certificate, in PEM");
  certificate->needs(command.add_option("--tls-key", flags->key, "That certificate's key")->needs(certificate));
  command.add_option("--token-file", flags->token_file, "Holds the token that callers must give");
  command.add_option("--max-unit-size", flags->most_mebibytes, "The most MiB of a unit")
      ->check(real_between(0, kMostMebibytes))
      ->capture_default_str();
  command.add_option("--max-units", flags->most_units, "The most that it holds at once")
      ->check(CLI::PositiveNumber)
      ->capture_default_str();
  command.add_flag("--end-with-stdin", flags->ends_with_input,
                   "Stop once the standard input is closed, as when a supervisor dies");
  flags->pipeline.add_devices_to(command);
  command.callback([flags] { run_worker(*flags); });
}

}  // namespace quantcheck::cli

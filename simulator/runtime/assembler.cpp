#include "simulator/runtime/assembler.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <vector>

#include "simulator/finding.hpp"

namespace quantcheck::sim {
namespace {

namespace fs = std::filesystem;

std::string contents_of(const fs::path& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

class WorkFolder {
 public:
  explicit WorkFolder(const fs::path& parent) {
    std::error_code ignored;  // mkdtemp reports it.
    fs::create_directories(parent, ignored);
    std::string pattern = parent / "ptxas-XXXXXX";
    if (mkdtemp(pattern.data()) == nullptr)
      abort_with(QC_SIM_UNSUPPORTED, "unsupported", "ptxas needs a folder in {}: {}", parent.string(),
                 std::strerror(errno));
    path = pattern;
  }
  ~WorkFolder() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }
  WorkFolder(const WorkFolder&) = delete;
  WorkFolder& operator=(const WorkFolder&) = delete;

  fs::path path;
};

// Its environment is empty, as ours may preload the simulator.
void run_assembler(std::vector<std::string> arguments, const fs::path& folder) {
  std::vector<char*> pointers;
  pointers.reserve(arguments.size() + 1);
  for (std::string& argument : arguments) pointers.push_back(argument.data());
  pointers.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addchdir_np(&actions, folder.c_str());
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "log", O_WRONLY | O_CREAT, S_IRUSR | S_IWUSR);
  pid_t process = 0;
  const int error = posix_spawnp(&process, pointers[0], &actions, nullptr, pointers.data(), &pointers.back());
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    abort_with(QC_SIM_UNSUPPORTED, "unsupported",
               "it has no machine code for the simulated card, and {} cannot be run to make that ({}); {} names ptxas",
               arguments[0], std::strerror(error), QC_SIM_PTXAS_VARIABLE);
  }
  TEMP_FAILURE_RETRY(waitpid(process, nullptr, 0));
}

[[noreturn]] void raise_refusal(const std::string& log, const std::string& architecture) {
  constexpr std::size_t kMostBytes = 1000;
  std::string said = log.substr(0, kMostBytes);
  said.erase(said.find_last_not_of('\n') + 1);
  // The PTX may be right, and only newer than this ptxas.
  if (said.empty() || said.find("Unsupported .version") != std::string::npos)
    abort_with(QC_SIM_UNSUPPORTED, "unsupported", "ptxas cannot read its PTX; {} names another. {}",
               QC_SIM_PTXAS_VARIABLE, said);
  abort_with(QC_SIM_BAD_INPUT, "does_not_compile", "ptxas refuses its PTX for {}:\n{}", architecture, said);
}

}  // namespace

Cubin Assembler::assemble(const std::string& ptx, const std::string& architecture, const std::string& entry) const {
  const std::hash<std::string> hash;
  std::error_code unknown;
  const auto age = fs::last_write_time(program, unknown).time_since_epoch().count();
  const fs::path kept =
      fs::path(cache) / fmt::format("{:016x}{:016x}.cubin", hash(ptx),
                                    hash(fmt::format("{} {} {} {}", program, age, architecture, entry)));
  if (!cache.empty() && fs::exists(kept, unknown)) return read_cubin(contents_of(kept));

  const WorkFolder folder(cache.empty() ? fs::temp_directory_path(unknown) : fs::path(cache));
  std::ofstream(folder.path / "module.ptx", std::ios::binary) << ptx;
  std::vector<std::string> arguments{program, "--gpu-name=" + architecture, "module.ptx", "--output-file=module.cubin"};
  if (!entry.empty()) arguments.push_back("--entry=" + entry);
  run_assembler(std::move(arguments), folder.path);

  const std::string file = contents_of(folder.path / "module.cubin");
  if (file.empty()) raise_refusal(contents_of(folder.path / "log"), architecture);
  Cubin cubin = read_cubin(file);
  if (!cache.empty()) fs::rename(folder.path / "module.cubin", kept, unknown);
  return cubin;
}

}  // namespace quantcheck::sim

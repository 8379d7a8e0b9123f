#include "simulator/machine/harmless_races.hpp"

namespace quantcheck::sim {
namespace {

// Races are tested by the source line of their write, as unrolling makes many statements of one.
using WriteLines = std::set<std::string>;

void add_global_races(const LaunchResult& first_run, RaceReplay& replay) {
  std::set<std::uint32_t> writes;
  for (const RacingRead& race : first_run.races.global_reads) {
    if (!replay.is_tested[race.write]) continue;
    replay.global_reads.insert(race.read);
    writes.insert(race.write);
  }
  if (writes.empty()) return;
  for (const AccessLog& log : first_run.footprint.logs) {
    for (const Touch& touch : log.touches) {
      if (touch.kind == AccessKind::kRead || !writes.contains(touch.statement)) continue;
      for_each_lane(touch.lanes, [&](int lane) {
        for (int i = 0; i < touch.size; ++i)
          replay.global_bytes.insert(touch.region->base + log.offset(touch, lane) + i);
      });
    }
  }
}

RaceReplay plan_replay(const Program& program, const LaunchResult& first_run, const WriteLines& lines) {
  RaceReplay replay{&first_run.races, std::vector<bool>(program.function->statements.size())};
  std::map<int, bool> by_location;
  for (std::uint32_t i = 0; i < replay.is_tested.size(); ++i) {
    const int location = program.function->statements[i].location;
    if (location < 0 || !by_location.contains(location)) by_location[location] = lines.contains(program.source_of(i));
    replay.is_tested[i] = by_location[location];
  }
  add_global_races(first_run, replay);
  return replay;
}

// Memory must be as the wave found it, and is left so.
bool are_harmless(const WriteLines& lines, const Wave& wave, const std::vector<LaunchResult>& results,
                  ThreadPool& pool) {
  std::deque<RaceReplay> replays;
  for (std::size_t i = 0; i < wave.size(); ++i) {
    Launch& launch = *wave[i].launch;
    launch.replay = &replays.emplace_back(plan_replay(*launch.program, results[i], lines));
    launch.counts_traffic = false;
    launch.flags = {};
  }
  Journal journal;
  bool harmless = false;
  try {
    harmless = std::ranges::none_of(run_wave(wave, pool, journal), &LaunchResult::aborted);
  } catch (const UnknownValueUsed&) {
    harmless = false;
  }
  journal.undo();
  for (const WaveMember& member : wave) member.launch->replay = nullptr;
  return harmless;
}

bool can_be_replayed(const Finding& race, const LaunchResult& result) {
  const bool lacks_notes = race.kind == "global_race" && !result.footprint.forgotten.empty();
  return !race.racing_write.empty() && !lacks_notes;
}

}  // namespace

void excuse_harmless_races(const Wave& wave, std::vector<LaunchResult>& results, ThreadPool& pool, Journal& journal) {
  if (!journal.is_complete() || std::ranges::any_of(results, &LaunchResult::aborted)) return;
  WriteLines lines;
  for (std::size_t i = 0; i < wave.size(); ++i) {
    for (const Finding& finding : results[i].findings) {
      if (can_be_replayed(finding, results[i]) &&
          !wave[i].launch->program->harmful_writes.contains(finding.racing_write))
        lines.insert(finding.racing_write);
    }
  }
  if (lines.empty()) return;

  journal.undo();
  WriteLines harmless = lines;
  if (!are_harmless(lines, wave, results, pool)) {
    std::erase_if(harmless, [&](const std::string& line) {
      return lines.size() == 1 || !are_harmless({line}, wave, results, pool);
    });
  }
  journal.redo();

  for (std::size_t i = 0; i < wave.size(); ++i) {
    for (Finding& finding : results[i].findings) {
      if (!can_be_replayed(finding, results[i])) continue;
      if (harmless.contains(finding.racing_write)) {
        finding.severity = QC_SIM_WARNING;
        finding.detail += ". The value reaches no output, branch or address";
      } else {
        wave[i].launch->program->harmful_writes.insert(finding.racing_write);
      }
    }
  }
}

}  // namespace quantcheck::sim

#include "kernels/hopper/tiling.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace kernels::wgmma {

extern const char* const kBuiltInTilings;  // The text of tilings.txt.

namespace {

constexpr int kColumnsOfTile = 128;
constexpr int kLeastStages = 2;

constexpr int64_t round_up(int64_t value, int64_t unit) { return (value + unit - 1) / unit * unit; }

// 0 in k or n stands for any.
struct TableLine {
  std::string family;
  int64_t k = 0;
  int64_t n = 0;
  int64_t least_m = 0;
  int64_t most_m = 0;
  Tiling tiling{};

  [[nodiscard]] bool covers(const TilingProblem& problem) const {
    return (k == 0 || k == problem.k) && (n == 0 || n == problem.n) && least_m <= problem.m && problem.m <= most_m &&
           (family == "any" || family == problem.family);
  }
};

TableLine parse_line(const std::string& text) {
  TableLine line;
  Tiling& tiling = line.tiling;
  int columns = 0;
  std::istringstream fields(text);
  fields >> line.family >> line.k >> line.n >> line.least_m >> line.most_m >> tiling.rows >> columns >> tiling.stages >>
      tiling.slices;
  tiling.sharers = columns / kColumnsOfTile;
  const auto refuse = [&](const std::string& cause) {
    throw std::invalid_argument("in the table of tilings, " + cause + ": '" + text + "'");
  };
  const auto is_power = [](int value, int least, int most) {
    return value >= least && value <= most && std::has_single_bit(static_cast<unsigned>(value));
  };
  std::string rest;
  if (fields.fail() || fields >> rest) refuse("a line must be a family and eight integers");
  if (!is_power(tiling.rows, 8, 256)) refuse("the rows must be a power of two from 8 to 256");
  if (!is_power(columns, kColumnsOfTile, 2 * kColumnsOfTile)) refuse("the columns must be 128 or 256");
  if (tiling.stages < kLeastStages || tiling.stages > kMostStages) refuse("the stages must be from 2 to 16");
  if (!is_power(tiling.slices, 1, kMostClusterBlocks)) refuse("the slices must be 1, 2, 4 or 8");
  return line;
}

std::vector<TableLine> parse_table(const std::string& text) {
  std::vector<TableLine> table;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines >> std::ws, line);) {
    if (line.front() != '#') table.push_back(parse_line(line));
  }
  return table;
}

const std::vector<TableLine>& current_table() {
  thread_local std::string parsed_text;
  thread_local std::vector<TableLine> table;
  const char* given = std::getenv("QUANTCHECK_WGMMA_TILINGS");
  const char* text = given != nullptr ? given : kBuiltInTilings;
  if (parsed_text != text) {
    table = parse_table(text);
    parsed_text = text;
  }
  return table;
}

// The lowest block that has so many rows, or else the highest.
int height_for(const TilingProblem& problem, int64_t rows) {
  int height = 0;
  for (int left = problem.heights; left != 0 && height < rows; left &= left - 1) height = left & -left;
  return height;
}

int stages_that_fit(const TilingProblem& problem, int rows, int blocks) {
  // The card keeps as much for each block as the barriers take, and one such part is not in kMostSharedBytes.
  const int block_bytes = (kMostSharedBytes + kBarrierBytes) / blocks - kBarrierBytes;
  return (block_bytes - kBarrierBytes) / problem.stage_bytes(rows);
}

Tiling by_rule(const TilingProblem& problem) {
  constexpr int kLeastSliceTiles = 4;
  constexpr int kEnoughStages = 8;
  int rows = height_for(problem, problem.m);
  // Lower blocks are a little slower, so they must save an eighth of the rows.
  const int lower = height_for(problem, rows / 2);
  if (rows > kLeastSharingRows && round_up(problem.m, lower) * 8 <= round_up(problem.m, rows) * 7) rows = lower;

  // Few rows are bound by memory. Two blocks on a multiprocessor then hide each other's waits.
  const int resident = rows < kLeastSharingRows ? 2 : 1;
  const int64_t blocks = problem.tile_columns * problem.segments * (round_up(problem.m, rows) / rows);
  int slices = 1;
  while (slices < kMostClusterBlocks && 2 * slices * blocks <= int64_t{resident} * problem.multiprocessors &&
         2 * slices * kLeastSliceTiles <= problem.tiles)
    slices *= 2;

  // The lowest blocks also leave room for one of the next launch, which prefetches its weights.
  const int stages = stages_that_fit(problem, rows, rows <= 32 ? resident + 1 : resident);
  return {rows, slices <= 2 ? 2 : 1, std::clamp(stages, kLeastStages, kEnoughStages), slices};
}

Tiling suited_to(const TilingProblem& problem, Tiling tiling) {
  tiling.rows = height_for(problem, tiling.rows);
  if (!problem.can_share || tiling.rows < kLeastSharingRows || problem.tile_columns % 2 != 0) tiling.sharers = 1;
  tiling.stages = std::min(tiling.stages, stages_that_fit(problem, tiling.rows, 1));
  tiling.slices = std::min(tiling.slices, kMostClusterBlocks / tiling.sharers);
  return tiling;
}

}  // namespace

int TilingProblem::stage_bytes(int rows) const {
  return static_cast<int>(round_up(rows * stage_bytes_per_row + other_stage_bytes, kBarrierBytes));
}

int TilingProblem::shared_bytes(const Tiling& tiling) const {
  // The finished sums take the place of the stages.
  const int sum_bytes = tiling.rows * kColumnsOfTile * static_cast<int>(sizeof(float));
  return kBarrierBytes + std::max(tiling.stages * stage_bytes(tiling.rows), sum_bytes);
}

Tiling choose_tiling(const TilingProblem& problem) {
  const std::vector<TableLine>& table = current_table();
  const auto found = std::ranges::find_if(table, [&](const TableLine& line) { return line.covers(problem); });
  return suited_to(problem, found == table.end() ? by_rule(problem) : found->tiling);
}

}  // namespace kernels::wgmma

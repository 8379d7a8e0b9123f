// Where the wrong elements of a tensor lie. Its last axis is the columns, and all others the rows.
#pragma once

#include "reference/matrix.hpp"

namespace quantcheck {

// Such as "only rows from 32; only columns 7 mod 8".
std::string describe_pattern(const Tensor& tensor, const std::vector<bool>& wrong);

struct ErrorMap {
  std::string tensor;
  Index rows = 0;
  Index columns = 0;
  // A cell covers this many elements, and is '#' if all are wrong, '+' if some are, and otherwise '.'.
  Index cell_rows = 1;
  Index cell_columns = 1;
  std::vector<std::string> cells;
};

ErrorMap map_errors(const std::string& name, const Tensor& tensor, const std::vector<bool>& wrong);

}  // namespace quantcheck

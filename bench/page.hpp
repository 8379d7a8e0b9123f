#pragma once

#include "bench/suite.hpp"

namespace quantcheck::bench {

// One self-contained HTML page: findings, speed-up against M, a roofline, and all rows.
std::string results_page(const std::vector<Row>& rows, const std::vector<SuiteKernel>& kernels);

}  // namespace quantcheck::bench

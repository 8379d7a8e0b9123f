// Ctrl-C, and the other signals that ask a program to end.
#pragma once

namespace quantcheck::cli {

// From now on they first remove every Temporary. The process then dies of the signal, as its parent expects.
void clean_up_when_interrupted();

}  // namespace quantcheck::cli

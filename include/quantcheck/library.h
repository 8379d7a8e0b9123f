/* The judges and references as a library, libquantcheck.so. The Python package is its main user: docs/python.md
 * explains the options, which have the names of that package's arguments.
 *
 * Options are the text of a JSON object, and tensors are dense and in host memory. Structs only ever grow at the end.
 */
#ifndef QUANTCHECK_LIBRARY_H
#define QUANTCHECK_LIBRARY_H

#include <quantcheck/kernel.h>

/* NOLINTBEGIN(modernize-use-using, performance-enum-size): this is C. */
#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

/* Under qc_check, each tensor lies between two guard zones of this size. A kernel that works on a copy of a tensor can
 * copy them too, both ways, so that stray writes are still found. */
#define QC_GUARD_BYTES 4096
/* Under qc_check, any step may refuse the case. It may also return this, which ends the check with status 3. */
#define QC_INTERRUPTED 3

typedef struct qc_answer {
  size_t struct_size;
  int32_t status;   /* As the program's: 0; 2 for bad input; 3 for what is unsupported. A verdict is in the text. */
  const char* text; /* JSON; or with any status but 0, the cause. */
  const qc_tensor* const* tensors;
  size_t tensor_count;
} qc_answer;

/* Each function's answer, which is never null, must be given back. */
void qc_free_answer(const qc_answer* answer);

/* Judges a kernel in this process; its tensors are in host memory whatever its target. Options: device, which says
 * where it computes (cpu, gpu, or sim for one that calls qc_launch), level, seed, case, corpus, model, layers,
 * card, suppress, time_budget, failures, and replay: the line that reruns a saved case, with {} for its file. With
 * "alone", a case is not followed by the problems that are related to it. The answer is an item of a JSON report's
 * "kernels", with the same for people in "text".
 *
 * With "samples", a kernel on the simulator also gets cases that are too large to run whole. Their outputs and large
 * inputs have null data, and qc_launch runs only some blocks and changes no tensor. A step may then fail without blame.
 */
const qc_answer* qc_check(const qc_kernel* kernel, const char* options);

/* Further values of qc_dtype, which only a caller's own contract has. */
enum qc_own_dtype { QC_BOOL = 9, QC_U16 = 10, QC_U32 = 11, QC_U64 = 12 };

/* A function of the caller's, which the library asks a question in JSON. It fills in the answer, whose text and tensors
 * must last until its next call. Unless it sets the status to 0, the check ends as interrupted. */
typedef void qc_hook(const char* question, const qc_tensor* const* tensors, size_t tensor_count, qc_answer* answer);

/* Either may be null. */
typedef struct qc_hooks {
  size_t struct_size;
  /* Lets each case run in a process of the caller's making, which calls qc_serve. The question's "event" is:
   * - "start", with "is_large": a case is ready. Answer with the "socket" of that process. Without one it runs here.
   * - "wait": answer once that process has had its event "done". With "repeat", the case then runs here too, and that
   *   run is judged. If the process has ended instead, answer with a "finding": its kind, message and source.
   * - "repeated": that run is over.
   * - "done", in the serving process: a case has run. "step_failed" and "spoiled_memory" say how it went. */
  qc_hook* worker;
  /* Makes the cases of a contract of the caller's own. The question has "choices", and a "seed" or the tensors of
   * a saved case. The answer's tensors are the kernel's inputs, and for each output NAME "right:NAME", one right
   * answer. "low:NAME" and "high:NAME" may give bounds. "marks:NAME" may give a byte for each element: 0 if it is
   * judged, 1 if it is free, and 2 if it must not be written. Where it is not judged, the other three hold 0. */
  qc_hook* make_case;
} qc_hooks;

/* As qc_check. With the option "own", an object of "axes" and a number of "cases", the kernel's contract is the
 * caller's own. Each axis is an object of a "name" and its "values", which are integers or text. */
const qc_answer* qc_check_with_hooks(const qc_kernel* kernel, const char* options, const qc_hooks* hooks);
/* Finds the tightest arithmetic that the kernel meets. It has the options of qc_check but "case", and the hooks may be
 * null. The answer is an item of the "kernels" in docs/declaring.md, with the same for people in "text". */
const qc_answer* qc_declare(const qc_kernel* kernel, const char* options, const qc_hooks* hooks);
/* Runs the cases that arrive at the option "socket", until that is closed. */
const qc_answer* qc_serve(const qc_kernel* kernel, const char* options, const qc_hooks* hooks);

typedef const qc_answer* qc_function(const char* options, const qc_tensor* const* tensors, size_t tensor_count);

/* Under qc_check, a run step says that it has copied a whole result over its "output". Elements that the contract
 * forbids to write are then free. */
qc_function qc_note_copied_output;

/* The scalars and tensors of the option "contract". Wherever that is named, "format" is as a kernel declares it. */
qc_function qc_describe;
/* The reference outputs of "contract", for "scalars" and the tensors. */
qc_function qc_reference;

/* One layer, in the checkpoint layout that the option "layout" names. */
qc_function qc_quantize;
qc_function qc_pack;
qc_function qc_unpack;
qc_function qc_dequantize;

/* The files of the golden set in "folder". With "make", an object of contract, format, cases, seed, accepts and
 * arithmetic, it is written first. */
qc_function qc_golden_set;
/* The case in "file": its contract, format, scalars and origin, whether the contract "is_own", and the tensors
 * "input.NAME" and "expected.NAME". */
qc_function qc_load_case;

/* Chooses the simulated "card" for qc_launch: a100, l4 or h100, and by default an sm_80 with 132 multiprocessors. Under
 * qc_check, that chooses. "ptxas" names the assembler. The answer has the card's name, major, minor, multiprocessors,
 * block_shared_bytes and memory_bytes. */
qc_function qc_select_card;

/* Runs PTX on the simulator, and changes the tensors in place. Options: ptx, entry, grid, block, cluster,
 * shared_bytes, cooperative, seed, suppress; parameters, a list of 64-bit words; and buffers, with an object for each
 * of the first tensors:
 * - "pointers": the parameters that hold offsets into it.
 * - "unknown_bytes": in a sample, the size of a buffer without values. Its tensor is empty.
 * - "uninitialised": all of it is. Or "unwritten": the index of a later tensor that has a flag for each of its bytes, 1
 *   where that was never written. The launch brings the flags up to date.
 * - "holds_pointers": its 64-bit words that are addresses in the buffers become the device's.
 * Each of "tensor_maps" turns the "parameter" that holds an address into a map, from the "element", "sizes", "pitches",
 * "box", "swizzle" and "fills_with_nan" that cuTensorMapEncodeTiled takes.
 * The answer has the "findings", any "warnings", and whether it "completed". Under qc_check, that chooses the seed and
 * takes the findings. */
qc_function qc_launch;

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-use-using, performance-enum-size) */

#endif

/* What the simulator's libcudart offers beyond the CUDA runtime. See docs/simulator.md.
 *
 * Look these up with dlsym: with the real runtime they do not exist. Structs only ever grow at the end. */
#ifndef QUANTCHECK_SIM_H
#define QUANTCHECK_SIM_H

#include <stddef.h>
#include <stdint.h>

/* NOLINTBEGIN(modernize-use-using, performance-enum-size): this is C. */
#ifdef __cplusplus
extern "C" {
#endif

#define QC_SIM_ABI 1

/* The initial settings come from these environment variables. */
#define QC_SIM_SEED_VARIABLE "QUANTCHECK_SIM_SEED"
#define QC_SIM_THREADS_VARIABLE "QUANTCHECK_SIM_THREADS"
#define QC_SIM_CARD_VARIABLE "QUANTCHECK_SIM_CARD" /* a100, l4, h100, or small: an A100 with 4 multiprocessors. */
#define QC_SIM_ARCH_VARIABLE "QUANTCHECK_SIM_ARCH" /* Without a card: 80, 89 or 90, for a small one of that kind. */
#define QC_SIM_MULTIPROCESSORS_VARIABLE "QUANTCHECK_SIM_MULTIPROCESSORS" /* In place of the card's. */
/* PTX without machine code for the card is assembled by this ptxas, and the result kept in this folder. */
#define QC_SIM_PTXAS_VARIABLE "QUANTCHECK_SIM_PTXAS"
#define QC_SIM_CACHE_VARIABLE "QUANTCHECK_SIM_CACHE"
#define QC_SIM_BUDGET_VARIABLE "QUANTCHECK_SIM_BUDGET" /* Warp instructions for each launch. */
#define QC_SIM_DEFAULT_BUDGET 20000000000ULL           /* Some minutes. */
/* The bytes of each device, separated by commas. Devices differ in nothing else, and reach each other's memory. */
#define QC_SIM_MEMORY_VARIABLE "QUANTCHECK_SIM_MEMORY"
/* A file to which each process appends JSON lines: one when it starts, one per finding, and its counts at exit. */
#define QC_SIM_REPORT_VARIABLE "QUANTCHECK_SIM_REPORT"

/* The values are the exit statuses that they lead to. */
/* The bits of a global address that say which allocation it lies in. The lower ones are the offset into that. */
#define QC_SIM_ALLOCATION_BITS 0x00fffff000000000ULL

enum qc_sim_severity { QC_SIM_WARNING = 0, QC_SIM_FAULT = 1, QC_SIM_BAD_INPUT = 2, QC_SIM_UNSUPPORTED = 3 };

/* Text is empty, and numbers are -1, where they do not apply. */
typedef struct qc_sim_finding {
  size_t struct_size;
  int32_t severity;    /* A qc_sim_severity. */
  const char* kind;    /* Such as "out_of_bounds" or "shared_race". */
  const char* message; /* The whole finding as a sentence, with all that follows. */
  const char* kernel;
  const char* source; /* "file:line", if built with -lineinfo. */
  int32_t block[3];
  int32_t thread[3];
  uint64_t address;         /* 0 where it does not apply. */
  const char* other_source; /* Of the earlier access in a race, or of the read that gave an undefined value. */
  int32_t ended_launch;     /* 1 if the launch could not go on. */
} qc_sim_finding;

typedef struct qc_sim_counts {
  size_t struct_size; /* Set by the caller. */
  uint64_t launches;
  uint64_t warp_instructions;
  uint64_t library_calls;  /* To the cuBLAS and cuSOLVER stand-ins. */
  uint64_t bank_conflicts; /* Passes over shared memory beyond the least. Only while traffic is counted. */
} qc_sim_counts;

/* What kernels have read from one allocation while traffic was counted, summed over warp instructions. */
typedef struct qc_sim_reads {
  size_t struct_size; /* Set by the caller. */
  uint64_t bytes;     /* Bytes that several lanes ask for count once. */
  uint64_t sectors;   /* Of 32 bytes. */
} qc_sim_reads;

/* Of one of the program's __global__ functions. */
typedef struct qc_sim_coverage {
  size_t struct_size;
  const char* function;      /* Demangled. */
  size_t blocks;             /* Basic blocks of its PTX; 0 if it was not launched. */
  const char* const* missed; /* The source line of each block that did not run. */
  size_t missed_count;
  const char* entry;           /* Its name in the PTX. */
  const char* ptx;             /* Of its whole module; empty if it was not launched. */
  const size_t* missed_blocks; /* The number of each block that did not run. */
  const char* library;         /* The file of the program or shared library that has it. */
} qc_sim_coverage;

/* A launch or a library call, in a dry run or a sample. */
typedef struct qc_sim_launch {
  size_t struct_size;
  const char* function; /* Demangled. */
  uint32_t grid[3];
  uint32_t block[3];
  uint64_t shared_bytes; /* The dynamic ones. */
} qc_sim_launch;

typedef struct qc_sim_sample {
  size_t struct_size;        /* Set by the caller. */
  double whole_instructions; /* The warp instructions that running all blocks would take, going by the sample. */
  /* Non-zero if a launch's last block was cut short, or a library call or a huge copy was left out. */
  int32_t left_work_undone;
} qc_sim_sample;

/* Is given some bytes of an allocation, and their offset from the start of its described range. */
typedef void qc_sim_visit(void* context, uint64_t offset, void* bytes, size_t size);

int32_t qc_sim_abi(void);

/* Decides the order of blocks, warps and atomics in the launches that follow. */
void qc_sim_set_seed(uint64_t seed);
void qc_sim_set_instruction_budget(uint64_t warp_instructions);
/* As the variables above; 0 keeps the card's multiprocessors. Kernels that have been launched keep the registers that
 * they had. Returns 0 on success. */
int32_t qc_sim_set_card(const char* name, int32_t multiprocessors);
void qc_sim_set_assembler(const char* ptxas, const char* cache);

/* Names an allocation in findings, and makes all of it outside [pointer, pointer + bytes) out of bounds for kernels
 * and libraries. Copies and fills still reach the whole. Returns 0 on success. */
int32_t qc_sim_describe(const void* pointer, size_t bytes, const char* name);
/* Treats the bytes as never written, whatever they hold. Returns 0 on success. */
int32_t qc_sim_mark_undefined(const void* pointer, size_t bytes);
/* Gives a flag for each of the bytes: 1 if any of its bits is undefined, and otherwise 0. Returns 0 on success. */
int32_t qc_sim_find_undefined(const void* pointer, size_t bytes, uint8_t* flags);

/* A finding stays valid until qc_sim_clear_findings. */
size_t qc_sim_finding_count(void);
const qc_sim_finding* qc_sim_get_finding(size_t index);
void qc_sim_clear_findings(void);

void qc_sim_get_counts(qc_sim_counts* counts);
/* Off at first, as it slows every access. */
void qc_sim_count_traffic(int32_t enabled);
/* Returns 0 on success. */
int32_t qc_sim_get_reads(const void* pointer, qc_sim_reads* reads);
/* Non-zero if a GPU might still be working: some stream has work for which the host has not waited. */
int32_t qc_sim_has_unawaited_work(void);
/* The name of such a kernel or function, valid until the next runtime call; or null. */
const char* qc_sim_get_unawaited_work(void);
/* How many allocations and variables were written since the last call, of those that are neither described nor freed.
 */
size_t qc_sim_take_undescribed_writes(void);
/* The call that ended the latest failed stream capture, and how; or empty. */
const char* qc_sim_get_capture_error(void);

/* In a dry run, launches are checked and listed but not executed, and nothing is written to device memory. */
void qc_sim_dry_run(int32_t enabled);
/* Since the dry run or sample began. Past the last is null. */
const qc_sim_launch* qc_sim_get_launch(size_t index);

/* Begins a sample, for a problem too large to run whole; 0 ends it. Each launch runs only so many of its blocks, the
 * first and last among them, and library calls and huge fills are left out. The instruction budget is for all launches
 * together, but a last block may go on alone for some time. Whatever the work that was left out or cut short could
 * have written counts as uninitialised, and a block that would go by such a value is cut short. So the faults that a
 * sample finds, and the results that it gives, are those of a whole run. */
void qc_sim_sample_blocks(uint64_t blocks);
void qc_sim_get_sample(qc_sim_sample* sample);
/* These three are for samples, and return 0 on success. `fill` writes each page of the allocation when it is first
 * touched, on any thread. */
int32_t qc_sim_fill_on_demand(const void* pointer, qc_sim_visit* fill, void* context);
/* Promises that no block writes to the allocation, so that leaving some out changes nothing in it. With 0, says
 * that any may, though the launch's arguments hold no pointer to it. */
int32_t qc_sim_set_constant(const void* pointer, int32_t is_constant);
/* The end of the last bytes of the allocation that the sample has written, from the start of its described range. */
uint64_t qc_sim_get_reach(const void* pointer);
/* Visits what the sample has written to the allocation, as far as that is initialised. */
int32_t qc_sim_visit_results(const void* pointer, qc_sim_visit* visit, void* context);

/* Takes stock of what has run since the last call. The entries stay valid until the next; past the last is null. */
void qc_sim_collect_coverage(void);
const qc_sim_coverage* qc_sim_get_coverage(size_t index);

/* Runs one entry of a PTX text to its end, with arguments as for cudaLaunchKernel. Returns a cudaError_t. */
int32_t qc_sim_launch_ptx(const char* ptx, const char* entry, const uint32_t grid[3], const uint32_t block[3],
                          size_t shared_bytes, void** arguments);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-use-using, performance-enum-size) */

#endif

// quantcheck check examples/table/adapter.cu
#include <quantcheck/kernel.hpp>

#include "table_gemv.cu"

static qc::Plan plan(const qc::Call& call) {
  return {.prepared_bytes = sizeof(uint32_t) * call.integer("n") * words_in_row(call.integer("k"))};
}

static void prepare(const qc::Call& call) {
  table_pack(call.data<uint8_t>("codes"), call.prepared<uint32_t>(), call.integer("k"), call.integer("n"),
             call.stream<cudaStream_t>());
}

static void run(const qc::Call& call) {
  table_gemv(call.data<half>("x"), call.prepared<uint32_t>(), call.data<half>("scales"), call.data<float>("table"),
             call.data<half>("y"), call.integer("m"), call.integer("k"), call.integer("n"),
             call.stream<cudaStream_t>());
}

static const qc::Registration kernel({
    .name = "scaled.matmul.table",
    .contract = "scaled.matmul",
    .accepts = "m<=8 dtype=f16 strided=0 bias_dtype=none swiglu=0",
    .arithmetic = "accumulator=f32 weights=exact",
    .plan = plan,
    .prepare = prepare,
    .run = run,
    .format = "table=-1,-0.54,-0.23,0,0.17,0.36,0.6,1 block=64x1 scale=f16",
});

// quantcheck check examples/gemv/adapter.cu
#include <quantcheck/kernel.hpp>

#include "gptq_gemv.cu"

static void run(const qc::Call& call) {
  gptq_gemv(call.data<half>("x"), call.data<uint32_t>("qweight"), call.data<uint32_t>("qzeros"),
            call.data<half>("scales"), call.data<int>("g_idx"), call.data<half>("y"), call.integer("m"),
            call.integer("k"), call.integer("n"), call.stream<cudaStream_t>());
}

static const qc::Registration kernel({
    .name = "gptq.matmul.gemv",
    .contract = "gptq.matmul",
    .accepts = "bits=4 zero_reader=plain m<=16 dtype=f16 strided=0 bias_dtype=none swiglu=0",
    .arithmetic = "accumulator=f32 weights=rounded",
    .run = run,
});

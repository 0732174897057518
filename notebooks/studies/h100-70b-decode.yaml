# The decode table of arXiv:2602.11808: Llama 3.1 70B in 16 bits on four H100s. The model is gated, so
# accept its terms and export HF_TOKEN. The paper's harness was offline; this one goes through HTTP.
notebook: decode_grid
name: h100-70b-decode
model: meta-llama/Llama-3.1-70B
dtype: float16
context: 16640
tp: 4
plan_gpu: h100-sxm
arms:
  sglang: {engine: sglang}
  vllm: {engine: vllm}
  # The paper's fork of SGLang 0.4.6. It is skipped until you have built its image, as docs/gpu.md shows.
  deepfusionkernel:
    engine: sglang
    image: localhost/deepfusionkernel:latest
    without_flags: [--sampling-defaults]  # which that release lacks
    args: [--attention-backend, flashinfer, --cuda-graph-max-bs, "16"]
baseline: sglang
batch_size: [1, 4, 16]
input_tokens: [1]
output_tokens: [1024, 4096, 16384]
requests: 1  # rounded up to one whole batch
repeats: 3

# The decode table's grid on one GPU, with a smaller, ungated model.
notebook: decode_grid
name: h100-decode
model: Qwen/Qwen2.5-7B-Instruct
dtype: bfloat16
context: 16640
tp: 1
plan_gpu: h100-sxm
arms:
  sglang: {engine: sglang}
  vllm: {engine: vllm}
baseline: sglang
batch_size: [1, 4, 16]
input_tokens: [1]
output_tokens: [1024, 4096, 16384]
requests: 1  # rounded up to one whole batch
repeats: 3

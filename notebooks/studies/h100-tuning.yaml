# Which engine is fastest on one H100 once each has been tuned? docs/tuning.md explains the search.
notebook: tuning
name: h100-tuning
model: Qwen/Qwen3-8B
dtype: bfloat16
context: 8192
tp: 1
plan_gpu: h100-sxm
arms:
  vllm: {engine: vllm}
  sglang: {engine: sglang}
  tensorrt-llm: {engine: tensorrt-llm}
  lmdeploy: {engine: lmdeploy}
input_tokens: 3000
prefix_tokens: 1000  # a system prompt
output_tokens: 256
concurrency: 96
duration_s: 60
repeats: 3
time_budget: 6h
slo: {ttft_p95_ms: 3000, tpot_p95_ms: 50}
quality: {reference: vllm}  # this lets the tuner try a quantized cache

# What the BentoML study left out: SGLang, one user, more users, long prompts, tail latency and energy.
# One A100 80 GB. For cost, add --set gpu_price_per_hour=PRICE.
notebook: engine_comparison
name: a100-70b-q4-extended
model: casperhansen/llama-3-70b-instruct-awq
quantization: awq
tp: 1
context: 8192
plan_gpu: a100-80-sxm
arms:
  vllm: {engine: vllm}
  sglang: {engine: sglang}
  lmdeploy: {engine: lmdeploy}
  tgi: {engine: tgi}
  tensorrt-llm: {engine: tensorrt-llm, model: ./models/llama-3-70b-instruct-awq}  # see docs/gpu.md
input_tokens: [128, 2048]
output_tokens: [256]
concurrency: [1, 10, 50, 100, 200]
repeats: 3
slo: {ttft_p99_ms: 2000, tpot_p99_ms: 100}

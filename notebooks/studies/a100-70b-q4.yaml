# The four-engine post's set-up: Llama 3 70B in 4 bits on one A100 80 GB. The lengths stand for those of
# the BentoML study that it credits, whose prompts had 30 to 150 tokens and replies at most 512.
notebook: engine_comparison
name: a100-70b-q4
model: casperhansen/llama-3-70b-instruct-awq
quantization: awq
context: 2048
tp: 1
plan_gpu: a100-80-sxm
arms:
  vllm: {engine: vllm}
  tgi: {engine: tgi}
  lmdeploy: {engine: lmdeploy}
  # It loads AWQ only as NVIDIA's Model Optimizer exports it; docs/gpu.md has the step. Until then it is skipped.
  tensorrt-llm: {engine: tensorrt-llm, model: ./models/llama-3-70b-instruct-awq}
input_tokens: [128]
output_tokens: [256]
concurrency: [1, 10, 50, 100]
duration_s: 120
repeats: 3
slo: {ttft_p95_ms: 2000, tpot_p95_ms: 200}

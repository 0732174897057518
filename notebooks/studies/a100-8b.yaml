# The BentoML study's smaller set-up: Llama 3 8B in 16 bits on one A100 80 GB. The model is gated.
notebook: engine_comparison
name: a100-8b
model: meta-llama/Meta-Llama-3-8B-Instruct
dtype: float16
context: 2048
tp: 1
plan_gpu: a100-80-sxm
arms:
  vllm: {engine: vllm}
  tgi: {engine: tgi}
  lmdeploy: {engine: lmdeploy}
  tensorrt-llm: {engine: tensorrt-llm}
input_tokens: [128]
output_tokens: [256]
concurrency: [10, 50, 100]
duration_s: 60
repeats: 3

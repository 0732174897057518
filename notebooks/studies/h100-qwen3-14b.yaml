# GPUStack's comparison of three engines: Qwen3-14B on one H100, with 1,000 requests sent at once.
# It used ShareGPT, and these prompts only have the same mean lengths. For the real ones, add:
#   --set input_file=sharegpt.json --set input_tokens=null --set input_tokens_stddev=null
# It also left each engine on its defaults, where every arm here gets equal memory and limits.
notebook: engine_comparison
name: h100-qwen3-14b
model: Qwen/Qwen3-14B
dtype: bfloat16
context: 4096
tp: 1
plan_gpu: h100-sxm
arms:
  vllm: {engine: vllm}
  sglang: {engine: sglang}
  tensorrt-llm: {engine: tensorrt-llm}
input_tokens: [217]
input_tokens_stddev: 60
output_tokens: [202]
output_tokens_stddev: 60
concurrency: [1000]
stagger: false
requests: 1000
repeats: 3

# What the decode table left out: the other engines, larger batches, real prompts, tail latency and energy.
# Four H100 SXM. For cost, add --set gpu_price_per_hour=PRICE.
notebook: decode_grid
name: h100-70b-decode-extended
model: meta-llama/Llama-3.1-70B
dtype: float16
tp: 4
context: 8192
plan_gpu: h100-sxm
arms:
  vllm: {engine: vllm}
  sglang: {engine: sglang}
  tensorrt-llm: {engine: tensorrt-llm}
  lmdeploy: {engine: lmdeploy}
  tgi: {engine: tgi}
input_tokens: [1, 2048]
output_tokens: [1024]
batch_size: [1, 16, 64, 128]
repeats: 3

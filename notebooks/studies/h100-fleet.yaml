# At 40 requests a second, is it one copy on 8 GPUs, or four copies on 2 each? docs/how-many-gpus.md explains.
notebook: engine_comparison
name: h100-fleet
model: Qwen/Qwen3-32B
dtype: bfloat16
context: 4096
max_sequences: 1024  # as vLLM has by default on an H100; a lower limit would hold back the larger layouts
plan_gpu: h100-sxm
arms:
  vllm: {engine: vllm, vary: {tp: [1, 2, 4, 8]}}  # one replica of each layout
  four-copies: {engine: vllm, tp: 2, replicas: 4, router: least_load}  # shows whether replicas add up
input_tokens: 512
output_tokens: 256
request_rate: auto
duration_s: 60
repeats: auto
time_budget: 2h
slo: {ttft_p95_ms: 2000, tpot_p95_ms: 50}
demand: {request_rate: 40, headroom_percent: 20}
gpu_price_per_hour: 2.5  # an example; put in your own

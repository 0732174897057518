# How many replicas of llama.cpp carry a demand? Each has one CPU core, which stands in for a GPU.
notebook: engine_comparison
name: cpu-fleet
model: HuggingFaceTB/SmolLM2-135M-Instruct
runtime: conda
max_sequences: 16
arms:
  single: {engine: llama.cpp, args: --threads 1}
  pair: {engine: llama.cpp, args: --threads 1, replicas: 2, router: least_load}
input_tokens: 32
output_tokens: 8
request_rate: auto
duration_s: 25
repeats: auto
time_budget: 20min
slo: {latency_p90_ms: 4000}
demand: {request_rate: 2, headroom_percent: 20}
gpu_price_per_hour: 0.05  # on a CPU this is the price of one replica; it is an example

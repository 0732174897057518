# The cache cliff on a CPU: agent sessions at 1/256 of their real size, on llama.cpp with three slots.
# Past three users, they evict each other's histories, unless a host cache keeps them.
notebook: capacity
name: cpu-agents
model: HuggingFaceTB/SmolLM2-135M-Instruct
runtime: conda
context: 512
max_sequences: 3
arms:
  three-slots: {engine: llama.cpp}
  host-cache: {engine: llama.cpp, kv_offload_gb: 1}
users: 4
max_users: 8
sessions: {scale: 0.00390625, think_s: {p10: 200, p50: 400, p90: 800, p99: 1000}, max_think_s: 1000}
duration_s: 20
repeats: 2
time_budget: 7min
slo: {ttft_p90_ms: 1000}
plan_gpu: a100-40-pcie  # for the arithmetic alone

# Tune llama.cpp and Ollama on a CPU, with ten launches each, and then compare them. docs/tuning.md explains.
notebook: tuning
name: cpu-tuning
model: HuggingFaceTB/SmolLM2-135M-Instruct
runtime: conda
arms:
  llama.cpp: {engine: llama.cpp}
  ollama: {engine: ollama}
input_tokens: 128
output_tokens: 24
concurrency: 4
requests: 12
repeats: 4
time_budget: 14min
slo: {ttft_p95_ms: 4000, tpot_p95_ms: 250}

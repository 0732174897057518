# The decode grid on the quick start's engines. It needs no GPU.
notebook: decode_grid
name: cpu-decode
model: HuggingFaceTB/SmolLM2-135M-Instruct
runtime: conda
arms:
  llama.cpp: {engine: llama.cpp}
  ollama: {engine: ollama}
  transformers: {engine: transformers, dtype: float32}  # most CPUs only emulate bfloat16
baseline: llama.cpp
batch_size: [1, 2, 4]
input_tokens: [32]
output_tokens: [16, 48]
requests: 4
repeats: 3

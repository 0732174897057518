# One small model in four formats on llama.cpp, timed and then checked for quality. docs/quality.md explains.
notebook: quantization
name: cpu-quantization
model: HuggingFaceTB/SmolLM2-135M-Instruct
runtime: conda
arms:
  f32: {engine: llama.cpp, dtype: float32}  # it holds the published 16-bit weights exactly
  q8: {engine: llama.cpp, quantization: q8_0}
  q8-kv4: {engine: llama.cpp, quantization: q8_0, kv_dtype: q4_0}
  q4: {engine: llama.cpp, quantization: q4_0}  # every matrix, as `llama-quantize --pure` does
input_tokens: [32]
output_tokens: [24]
concurrency: [1, 4]
requests: 8
repeats: 3
# This model cannot call tools, so that check would only say `unknown`.
quality: {reference: f32, checks: [divergence, needles], positions: 1000, max_time_s: 100}

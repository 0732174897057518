# The GenAI-Perf guide's walk-through: launch TGI with its vision model, and profile it with images.
# For the guide's second approach, add: --set input_file=input.jsonl --set images=null --set input_tokens=null
notebook: endpoint_profile
name: tgi-vision
model: llava-hf/llava-v1.6-mistral-7b-hf
arms:
  tgi: {engine: tgi, api: huggingface_generate}
streaming: false  # as in the guide, so TTFT and TPOT are unknown
images: {count: 1, width: 100, height: 100}
input_tokens: [10]
output_tokens: [512]  # at most; the model stops by itself
force_length: false
concurrency: [1]
requests: 10
repeats: 3

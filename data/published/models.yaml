# The shapes that the audit and `plan` need with no network, in the keys of a config.json. They are from the
# publishers' configs, as copied in github.com/ai-dynamo/aiconfigurator at 095f58a.
# Llama 3 is taken to have the shapes of Llama 3.1; its own configs were not read.
- names: [Llama-3.1-8B, Llama-3-8B]
  config:
    num_hidden_layers: 32
    hidden_size: 4096
    intermediate_size: 14336
    num_attention_heads: 32
    num_key_value_heads: 8
    vocab_size: 128256
- names: [Llama-3.1-70B, Llama-3-70B]
  config:
    num_hidden_layers: 80
    hidden_size: 8192
    intermediate_size: 28672
    num_attention_heads: 64
    num_key_value_heads: 8
    vocab_size: 128256
- names: [Qwen2.5-7B]  # from copies of its config.json in public repositories
  config:
    num_hidden_layers: 28
    hidden_size: 3584
    intermediate_size: 18944
    num_attention_heads: 28
    num_key_value_heads: 4
    vocab_size: 152064
- names: [Qwen3.6-27B, Qwen3.5-27B]
  config:
    num_hidden_layers: 64
    hidden_size: 5120
    intermediate_size: 17408
    num_attention_heads: 24
    num_key_value_heads: 4
    head_dim: 256
    attn_output_gate: true
    vocab_size: 248320
    full_attention_interval: 4
    linear_num_key_heads: 16
    linear_num_value_heads: 48
    linear_key_head_dim: 128
    linear_value_head_dim: 128
    linear_conv_kernel_dim: 4
    vision_config: {depth: 27, hidden_size: 1152, intermediate_size: 4304}

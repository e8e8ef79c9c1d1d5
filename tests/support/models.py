"""Tiny random models of transformers."""

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

# Each size goes under every name that some family has for it.
SIZES = {
    32: "hidden_size d_model n_embd dim emb_dim word_embed_proj_dim embedding_size",
    64: "intermediate_size ffn_dim d_ff n_inner hidden_dim encoder_ffn_dim decoder_ffn_dim dff"
    " moe_intermediate_size shared_expert_intermediate_size ffn_hidden_size vocab_size"
    " max_position_embeddings n_positions d_inner",
    1: "num_hidden_layers n_layer n_layers num_layers num_decoder_layers encoder_layers"
    " decoder_layers",
    2: "num_attention_heads n_head n_heads num_heads num_key_value_heads encoder_attention_heads"
    " decoder_attention_heads num_experts num_local_experts num_experts_per_tok",
    16: "head_dim d_kv d_head",
    8: "rotary_dim",
    0: "pad_token_id bos_token_id eos_token_id decoder_start_token_id",
}


def tiny_config(family, **more):
    known = transformers.AutoConfig.for_model(family).to_dict()
    sizes = {name: size for size, names in SIZES.items() for name in names.split() if name in known}
    return transformers.AutoConfig.for_model(family, **sizes | more)


def tiny(family="llama", kind="AutoModelForCausalLM", dtype=torch.bfloat16, **more):
    """Its weights are large enough for every layer to matter."""
    torch.manual_seed(0)
    model = getattr(transformers, kind).from_config(tiny_config(family, **more), dtype=dtype)
    for name, parameter in model.named_parameters():
        if parameter.dim() == 2 and "A_log" not in name:
            torch.nn.init.normal_(parameter, std=parameter.shape[1] ** -0.5)
        elif name.endswith("bias") or "norm" in name:
            parameter.data += 0.2 * torch.randn_like(parameter)
    return model.eval()


def outputs(model):
    tokens = torch.tensor([[5, 9, 33]], device=model.device)
    more = {"decoder_input_ids": tokens} if model.config.is_encoder_decoder else {}
    return model(tokens, **more)[0].float()


def distance(found, wanted):
    return float(((found.cpu() - wanted.cpu()).norm() / wanted.norm().cpu()).detach())


REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def real_model():
    """REAL_MODEL with only its first layer. The test is skipped if it cannot be downloaded."""
    try:
        return transformers.AutoModelForCausalLM.from_pretrained(REAL_MODEL, num_hidden_layers=1)
    except OSError as error:
        pytest.skip(f"needs {REAL_MODEL} from the hub: {error}")

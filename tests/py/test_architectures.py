"""Small random language models against transformers."""

import copy

import numpy as np
import pytest
import torch
import transformers
from gpu_support import ONE_OF_EACH_VENDOR

import tensorc as tc
from tensorc import pipeline
from tensorc.dialects import model as models
from tensorc.dialects.context import mlir_context
from tensorc.llm import architectures
from tensorc.llm.architectures.config import Config
from tensorc.llm.architectures.rope import rotary_embedding
from tensorc.runtime import InputError

SIZES = {"vocab_size": 53, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
GROUPED = SIZES | {"num_key_value_heads": 2, "intermediate_size": 40}
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "rope_type": "llama3"}
SCALED = {"rope_parameters": LLAMA3 | {"rope_theta": 500.0, "original_max_position_embeddings": 64}}
MODELS = {
    "gpt2": SIZES | {"scale_attn_by_inverse_layer_idx": True, "bos_token_id": 0, "eos_token_id": 0},
    "llama": GROUPED | SCALED | {"head_dim": 16, "tie_word_embeddings": True, "mlp_bias": True},
    "qwen2": GROUPED,
    "qwen3": GROUPED | {"head_dim": 16, "attention_bias": True, "rms_norm_eps": 0.01},
}
IDS = np.random.default_rng(0).integers(0, 53, 1040)


def checkpoint(name, **changes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, **MODELS[name] | changes)
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter.add_(torch.randn_like(parameter) * 0.2)
    return model, config.to_dict(), {key: x.numpy() for key, x in model.state_dict().items()}


def logits(model, count):
    return model(torch.from_numpy(IDS[None, :count])).logits[0].numpy()


def assert_close(found, wanted, tolerance=1e-4):
    assert (found.dtype, found.shape) == (np.float32, wanted.shape)
    errors = np.linalg.norm(found - wanted, axis=1) / np.linalg.norm(wanted, axis=1)
    assert errors.max() < tolerance


def compiled(decoder, target="cpu"):
    model, options = architectures.trace(decoder), pipeline.Options(target)
    with mlir_context():
        program = pipeline.build_program(model, options, emulate=options.is_gpu)
    return [program.entry(name) for name in ("prefill", "head", "decode")]


def check_steps(entries, wanted, ends, tolerance=1e-4):
    """Prefill in chunks up to each of `ends`, and decode the rest. Then rewind."""
    prefill, head, decode = entries
    for start, end in zip([0, *ends], ends, strict=False):
        assert_close(head(prefill(IDS[start:end], start)), wanted[start:end], tolerance)
    for n in [*range(ends[-1], len(wanted)), 2]:
        assert_close(decode(IDS[n : n + 1], n), wanted[n : n + 1], tolerance)


@pytest.mark.parametrize("name", MODELS)
def test_eager_logits(name):
    model, config, tensors = checkpoint(name)
    decoder = architectures.build(config, tensors, 30, np.float32)
    check_steps([decoder.prefill, decoder.head, decoder.decode], logits(model, 30), [7, 8, 27])


@pytest.mark.parametrize(
    "name", ["llama", *(pytest.param(x, marks=pytest.mark.slow) for x in MODELS if x != "llama")]
)
def test_compiled_logits(name):
    model, config, tensors = checkpoint(name)
    context = 1024 if name == "gpt2" else len(IDS)
    entries = compiled(architectures.build(config, tensors, context, np.float32))
    check_steps(entries, logits(model, context), [7, 8, 130, context - 4])
    with pytest.raises(InputError, match=str(context)):
        entries[2](IDS[:1], context)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["cpu", *ONE_OF_EACH_VENDOR])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float16, 5e-3)])
def test_decoding_on_each_kind_of_target(target, dtype, tolerance):
    model, config, tensors = checkpoint("llama")
    entries = compiled(architectures.build(config, tensors, 24, dtype), target)
    check_steps(entries, logits(model, 24), [3, 20], tolerance)


@pytest.mark.parametrize(
    ("name", "target", "most_kernels"), [("gpt2", "cpu", 11), ("qwen3", "cuda:sm_80", 14)]
)
def test_the_cache_is_never_copied(name, target, most_kernels):
    _, config, tensors = checkpoint(name)
    model = architectures.trace(architectures.build(config, tensors, 777, np.float16))
    options = pipeline.Options(target)
    with mlir_context():
        pipeline.run_stages(model.module, options, "linalg")
        plan = pipeline.run_pass("print-buffer-plan", model.module, options)
        made = [
            x
            for x in str(model.module).splitlines()
            if "call @" in x and "777x" in x.split("->")[-1]
        ]
        assert len(models.entry_points(model.module)) == 3
    # Keys and values, in two layers, in prefill and decode.
    assert len(made) == plan.count("-> state argument") == 8
    assert not [line for line in plan.splitlines() if "copy" in line and "state" in line]
    decoding = plan.partition("@decode")[2]
    assert decoding.count("@attention") == 2
    # A slice of the cache would have a dynamic size, and need a slot.
    assert "0 slots" in decoding
    between = decoding.split("@attention")[1]
    assert between.count("@") + 1 <= most_kernels


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"rope_theta": 1e5, "rope_scaling": None},
        {"rope_theta": 1e6, "rope_scaling": {"type": "linear", "factor": 3.0}},
        {"rope_theta": 5e5, "rope_scaling": LLAMA3 | {"original_max_position_embeddings": 8192}},
        {"rope_parameters": LLAMA3 | {"rope_theta": 5e5, "factor": 32.0}},
        {
            "rope_parameters": dict.fromkeys(["short_factor", "long_factor"], [1.0, 4.0] * 16)
            | {"rope_type": "longrope", "attention_factor": 1.0, "factor": 1.0}
        },
    ],
)
def test_rotary_angles_far_into_the_context(settings):
    settings = settings | {"head_dim": 64, "max_position_embeddings": 131072}
    ours = rotary_embedding(Config(settings), 64)
    llama = transformers.models.llama.modeling_llama
    theirs = llama.LlamaRotaryEmbedding(transformers.LlamaConfig(**copy.deepcopy(settings)))
    positions = np.array([[0, 1, 1000, 4095, 30000]])
    wanted = theirs(torch.zeros(1), torch.from_numpy(positions))
    for run in (ours, tc.compile(ours, positions)):
        np.testing.assert_allclose(run(positions), wanted, atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("llama", {"model_type": "mamba"}, "model_type is 'mamba'; tensorc implements gpt2, llama"),
        ("llama", {"rope_scaling": {"type": "yarn"}}, "rope_scaling.rope_type is 'yarn'"),
        ("llama", {"rope_parameters": {"rope_type": "linear"}}, "factor is missing"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor is 0.5"),
        ("llama", {"sliding_window": 8}, "sliding_window is 8"),
        ("llama", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("llama", {"hidden_act": "mish"}, "hidden_act is 'mish'"),
        ("llama", {"num_key_value_heads": 3}, "num_key_value_heads is 3"),
        ("llama", {"num_hidden_layers": 10**9}, "num_hidden_layers is 1000000000"),
        ("llama", {"hidden_size": "32"}, "hidden_size is '32'"),
        ("llama", {"mlp_bias": False}, "unexpected: model.layers.0.mlp.gate_proj.bias"),
        ("llama", {"attention_bias": True}, "missing: model.layers.0.self_attn.q_proj.bias"),
        ("llama", {"vocab_size": 54}, r"embed_tokens.weight has shape \[53, 32\], not \[54, 32\]"),
        ("qwen2", {"use_sliding_window": True}, "use_sliding_window is True"),
        ("qwen3", {"layer_types": ["full_attention", "sliding_attention"]}, "layer_types"),
        ("gpt2", {"add_cross_attention": True}, "add_cross_attention"),
        ("gpt2", {"n_positions": 8}, "8 positions, so no context of 16"),
    ],
)
def test_what_is_not_implemented_is_named(name, changes, message):
    _, config, tensors = checkpoint(name)
    with pytest.raises(tc.CompileError, match=message):
        architectures.build(config | changes, tensors, 16, np.float32)


def test_checkpoints_of_the_base_model_and_heads_that_are_not_really_tied():
    model, config, tensors = checkpoint("gpt2")
    bare = {key.removeprefix("transformer."): x for key, x in tensors.items()}
    head = bare.pop("lm_head.weight")
    bare["h.0.attn.bias"] = np.tri(4)
    for extra, factor in [({}, 1), ({"lm_head.weight": 2 * head}, 2)]:
        decoder = architectures.build(config, bare | extra, 8, np.float32)
        assert_close(decoder(IDS[:8], 0), factor * logits(model, 8))

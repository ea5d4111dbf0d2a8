"""The pretrained models that suites share, as transformers loads them. The first use downloads."""

import torch
import transformers

MODELS = {
    "minilm 1x128": "sentence-transformers/all-MiniLM-L6-v2",
    "gpt2 1x128": "openai-community/gpt2",
    "resnet-50 1x3x224x224": "microsoft/resnet-50",
}


def load(case: str, threads: int) -> tuple[torch.nn.Module, torch.Tensor]:
    """The model, and an input for it."""
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    model = transformers.AutoModel.from_pretrained(MODELS[case], dtype=torch.float32)
    if model.main_input_name == "pixel_values":
        return model, torch.randn(1, 3, 224, 224)
    return model, torch.randint(model.config.vocab_size, (1, 128))

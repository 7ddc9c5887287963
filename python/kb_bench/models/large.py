"""Calls of published networks from transformers and timm, with random weights.

Each builder makes its tensors on the default device. `dtype` is bf16, or f32 for a reference
with the same weights and inputs.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from kb._install import require

#: Decoding moves on by one position in each call, and the cache has room for this many.
_SPARE_POSITIONS = 256
_SMALL_VOCABULARY, _SMALL_TOKENS, _SMALL_PIXELS, _CLASSES = 128, 8, 32, 10


class Call(nn.Module):
    """`function` uses `network`. After `rewind`, the next call gives the first one's result."""

    def __init__(
        self,
        network: nn.Module,
        function: Callable[..., Tensor],
        rewind: Callable[[], object] = lambda: None,
    ) -> None:
        super().__init__()
        self.network, self.function, self.rewind = network, function, rewind

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.function(*inputs)


Built = tuple[Call, list[Tensor]]
Builder = Callable[[torch.dtype, bool], Built]
Network = Callable[[bool], Any]


def _transformer(kind: str, small: bool, sizes: dict[str, Any], small_sizes: dict[str, Any]) -> Any:
    network = getattr(require("transformers"), kind)
    tokens = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"))
    small_sizes = small_sizes | tokens | {"vocab_size": _SMALL_VOCABULARY}
    return network(network.config_class(**sizes | (small_sizes if small else {})))


_NARROW = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1}


def bert(small: bool, layers: int = 12) -> Any:
    narrow = _NARROW | {"num_attention_heads": 2}
    return _transformer("BertModel", small, {"num_hidden_layers": layers}, narrow)


def gpt2(small: bool, **sizes: float) -> Any:
    narrow = {"n_layer": 1, "n_embd": 32, "n_head": 2, "n_positions": _SMALL_TOKENS}
    network = _transformer("GPT2LMHeadModel", small, {"use_cache": False, **sizes}, narrow)
    # Without this it logs a warning, which breaks Dynamo's graph.
    network.loss_type = "ForCausalLM"
    return network


def llama(small: bool, layers: int = 16) -> Any:
    """Llama 3.2 1B."""
    sizes = {"hidden_size": 2048, "intermediate_size": 8192, "vocab_size": 128256}
    sizes |= {"num_hidden_layers": layers, "num_attention_heads": 32, "num_key_value_heads": 8}
    sizes |= {"tie_word_embeddings": True, "max_position_embeddings": 8192}
    narrow = _NARROW | {"num_attention_heads": 4, "num_key_value_heads": 2}
    return _transformer("LlamaForCausalLM", small, sizes, narrow)


def _vision(name: str, small: bool, small_sizes: dict[str, Any], **sizes: object) -> Any:
    narrow = small_sizes | {"num_classes": _CLASSES} if small else {}
    return require("timm").create_model(**{"model_name": name, **sizes, **narrow})


# A block whose last norm starts at zero would hide its convolutions from the check.
resnet50 = partial(
    _vision, "resnet50", small_sizes={"layers": [1] * 4, "channels": [8] * 4}, zero_init_last=False
)
vit = partial(
    _vision,
    "vit_base_patch16_224",
    small_sizes={"img_size": _SMALL_PIXELS, "embed_dim": 32, "depth": 1, "num_heads": 2},
)
swin = partial(
    _vision,
    "swin_tiny_patch4_window7_224",
    small_sizes={"img_size": _SMALL_PIXELS, "embed_dim": 24, "depths": [2], "window_size": 4},
)
efficientnet = partial(_vision, "efficientnet_b0", small_sizes={"model_name": "test_efficientnet"})
convnext = partial(_vision, "convnext_tiny", small_sizes={"depths": [1] * 4, "dims": [8] * 4})


def _rounded(value: Any, dtype: torch.dtype) -> Any:
    return value.to(torch.bfloat16).to(dtype)


def tokens(batch: int, length: int, small: bool = False) -> Tensor:
    return torch.randint(100, (min(batch, 2), _SMALL_TOKENS) if small else (batch, length))


def _images(batch: int, small: bool) -> Tensor:
    batch, pixels = (4, _SMALL_PIXELS) if small else (batch, 224)
    return torch.randn(batch, 3, pixels, pixels).contiguous(memory_format=torch.channels_last)


def text(
    make: Network, batch: int, length: int, dtype: torch.dtype, small: bool, **keywords: object
) -> Built:
    network = _rounded(make(small), dtype).eval()
    return Call(network, lambda ids: network(ids, **keywords)[0]), [tokens(batch, length, small)]


prefill = partial(text, use_cache=False, logits_to_keep=1)


def decode(batch: int, context: int, dtype: torch.dtype, small: bool) -> Built:
    network, prompt = _rounded(llama(small), dtype).eval(), tokens(batch, context, small)
    context = prompt.shape[1]
    cache = require("transformers").StaticCache(
        config=network.config, max_cache_len=context + _SPARE_POSITIONS
    )
    with torch.no_grad():
        network(
            prompt, past_key_values=cache, cache_position=torch.arange(context), logits_to_keep=1
        )

    def step(ids: Tensor, position: Tensor) -> Tensor:
        places = {"cache_position": position, "position_ids": position[None]}
        return network(ids, past_key_values=cache, **places)[0]

    def rewind() -> None:
        # Later versions of transformers count the positions themselves.
        for layer in cache.layers:
            if isinstance(count := getattr(layer, "cumulative_length", None), Tensor):
                count.fill_(context)

    return Call(network, step, rewind), [prompt[:, :1].clone(), torch.tensor([context])]


def image(make: Network, batch: int, dtype: torch.dtype, small: bool) -> Built:
    network = _rounded(make(small), dtype).to(memory_format=torch.channels_last).eval()
    return Call(network, network), [_rounded(_images(batch, small), dtype)]


def whisper(batch: int, dtype: torch.dtype, small: bool) -> Built:
    """The encoder of Whisper-small."""
    sizes = {"d_model": 768, "encoder_layers": 12, "encoder_ffn_dim": 3072, "decoder_layers": 1}
    sizes |= {"encoder_attention_heads": 12, "decoder_attention_heads": 12}
    narrow = {"d_model": 96, "encoder_layers": 1, "encoder_ffn_dim": 32, "max_source_positions": 8}
    network = _rounded(_transformer("WhisperModel", small, sizes, narrow).encoder, dtype).eval()
    sound = torch.randn(1 if small else batch, 80, 2 * network.config.max_source_positions)
    return Call(network, lambda x: network(x)[0]), [_rounded(sound, dtype)]


def loss_of(network: nn.Module, dtype: torch.dtype) -> Call:
    """Of a language model on tokens, or of a classifier on images and labels. Weights stay f32."""

    def loss(x: Tensor, labels: Tensor | None = None) -> Tensor:
        with torch.autocast(x.device.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
            if labels is None:
                return network(x, labels=x).loss
            return nn.functional.cross_entropy(network(x), labels)

    return Call(network.train(), loss, network.zero_grad)


def train_text(make: Network, batch: int, length: int, dtype: torch.dtype, small: bool) -> Built:
    return loss_of(make(small), dtype), [tokens(batch, length, small)]


def train_image(make: Network, batch: int, dtype: torch.dtype, small: bool) -> Built:
    network, images = make(small).to(memory_format=torch.channels_last), _images(batch, small)
    return loss_of(network, dtype), [images, torch.randint(network.num_classes, (len(images),))]


def adamw(_: torch.dtype, small: bool) -> Built:
    """Always in f32. The gradients never change, so each step moves a weight as the first did."""
    network = gpt2(small)
    for weight in network.parameters():
        weight.grad = torch.randn_like(weight)
    optimiser = torch.optim.AdamW(network.parameters(), foreach=True)
    watched = network.transformer.wpe.weight
    initial = watched.detach().clone()

    def step() -> Tensor:
        optimiser.step()
        return watched + 0

    return Call(network, step, lambda: watched.detach().copy_(initial)), []

"""MAX's own flash attention, for the "builtin" variant on a GPU. `px.max_ops` runs this file by itself."""

from typing import Any


def flash_attention(query: Any, key: Any, value: Any, scale: float) -> Any:
    """Each is [batch, length, heads, depth]."""
    from max.nn.attention.mask_config import MHAMaskVariant
    from max.nn.kernels import flash_attention_gpu

    return flash_attention_gpu(query, key, value, MHAMaskVariant.NULL_MASK, scale)

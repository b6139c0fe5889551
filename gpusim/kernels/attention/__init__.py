"""Attention: decode over a paged KV cache, and prefill over sequences of different lengths."""

"""NVIDIA's published peaks, by the name that the driver gives the card: GB/s, and dense TFLOP/s."""

_HOPPER_SXM = {"fp32": 67.0, "fp16": 989.0, "fp8": 1979.0}
_PEAKS = {
    "NVIDIA H100 80GB HBM3": {"read": 3350.0, "copy": 3350.0, **_HOPPER_SXM},
    "NVIDIA H200": {"read": 4800.0, "copy": 4800.0, **_HOPPER_SXM},
}


def datasheet(card_name: str, roof: str) -> float | None:
    return _PEAKS.get(card_name, {}).get(roof)

import torch


def in_pytorch(x, gain, eps):
    return torch.nn.functional.rms_norm(x, gain.shape, gain, eps)

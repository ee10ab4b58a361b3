import enum

import torch


class Style(enum.Enum):
    SOFT = 1
    HARD = 2


class Gate(torch.nn.Module):
    def __init__(self, width, style=Style.SOFT):
        super().__init__()
        self.inner, self.soft = torch.nn.Linear(width, width), style is Style.SOFT

    def forward(self, x):
        return x * (torch.tanh(self.inner(x)) if self.soft else self.inner(x))

"""Flash attention: the scores of a tile of keys live in registers, and never reach memory.

A block takes some rows of one head, and sweeps over the keys with an online softmax. If that makes
too few blocks, its warps share the keys, and then so do several blocks.
"""

from tensorc.lowering.gpu.attention.blocks import Blocks
from tensorc.lowering.gpu.attention.form import Attention
from tensorc.lowering.gpu.attention.horizon import Horizon
from tensorc.lowering.gpu.attention.schedule import choose_schedules
from tensorc.lowering.gpu.launch import Launcher
from tensorc.lowering.kernels.attention import is_attention


def generate(launcher: Launcher) -> bool:
    if not is_attention(launcher.kernel):
        return False
    attention = Attention(launcher.kernel)
    horizon = Horizon(launcher, attention)
    schedules = choose_schedules(attention)
    plans = [
        (Blocks(launcher, attention, horizon, schedule, schedule is schedules[-1][0]), when)
        for schedule, when in schedules
    ]
    horizon.survey()
    for blocks, when in plans:
        blocks.run(when)
    return True

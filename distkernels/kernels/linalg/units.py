"""Rows scaled to unit length, whose products are cosines."""

from distkernels.kernels.devices.base import Array, Device
from distkernels.sets import Indices


def unit_rows(
    device: Device, rows: Array, chosen: Indices | Array, origin: Array = 0, least: float = 0
) -> Array:
    """Float32 unit vectors from the origin to the chosen rows, or zero for a row no farther than `least`."""
    xp, step = device.xp, max(1, device.chunk_bytes // (16 * rows.shape[1]))
    chosen, units = device.put(chosen), device.empty((len(chosen), rows.shape[1]), xp.float32)
    for start in range(0, len(chosen), step):
        part = rows[chosen[start : start + step]]
        part -= origin
        squares = xp.linalg.vecdot(part, part)
        if squares.min() < 1e-30:  # float32 loses the squares of tiny values
            part = device.double(part)
            squares = xp.linalg.vecdot(part, part)
        scales = 1 / xp.where(squares > least**2, xp.sqrt(squares), xp.inf)
        xp.multiply(part, scales[:, None], out=units[start : start + step])
    return units

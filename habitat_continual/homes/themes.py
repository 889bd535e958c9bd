"""What a generated home looks like. A theme changes no wall, door or piece of furniture."""

from typing import NamedTuple

from habitat_continual.mesh import Colour


class Theme(NamedTuple):
    walls: tuple[Colour, ...]
    floors: tuple[Colour, Colour]
    tile: tuple[float, float]
    """The size of the floor's pattern in metres."""
    dado: float
    """How far up the walls the trim reaches."""
    trim: Colour
    ceiling: Colour
    wood: Colour
    fabrics: tuple[Colour, ...]
    sky: Colour


THEMES = {
    "nordic": Theme(
        walls=((240, 238, 230), (205, 222, 228), (214, 226, 205), (236, 220, 205)),
        floors=((214, 184, 140), (198, 166, 120)),
        tile=(0.4, 9.0),
        dado=0.12,
        trim=(255, 255, 255),
        ceiling=(255, 255, 255),
        wood=(170, 130, 88),
        fabrics=((96, 125, 150), (140, 150, 140), (205, 160, 130)),
        sky=(165, 210, 250),
    ),
    "cabin": Theme(
        walls=((176, 122, 72), (158, 106, 62), (190, 142, 90)),
        floors=((110, 72, 44), (92, 60, 36)),
        tile=(9.0, 0.45),
        dado=0.9,
        trim=(120, 78, 46),
        ceiling=(150, 110, 72),
        wood=(214, 170, 110),
        fabrics=((150, 50, 44), (56, 98, 66), (222, 205, 170)),
        sky=(200, 228, 235),
    ),
    "loft": Theme(
        walls=((158, 84, 66), (140, 142, 146), (104, 110, 120)),
        floors=((120, 122, 126), (100, 102, 108)),
        tile=(1.2, 1.2),
        dado=0.2,
        trim=(44, 46, 50),
        ceiling=(88, 90, 96),
        wood=(62, 54, 50),
        fabrics=((196, 140, 60), (40, 110, 120), (190, 190, 186)),
        sky=(250, 205, 150),
    ),
    "seaside": Theme(
        walls=((250, 246, 232), (150, 208, 214), (250, 224, 160)),
        floors=((236, 232, 220), (70, 130, 176)),
        tile=(0.8, 0.8),
        dado=0.7,
        trim=(52, 110, 166),
        ceiling=(240, 248, 255),
        wood=(226, 208, 176),
        fabrics=((238, 128, 100), (40, 74, 130), (110, 186, 160)),
        sky=(110, 200, 255),
    ),
}

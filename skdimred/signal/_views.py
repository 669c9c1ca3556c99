"""The views of a glitch, as Gravity Spy cuts them from its plots."""

DURATIONS = (0.5, 1.0, 2.0, 4.0)  # In seconds.
VIEW_SHAPE = HEIGHT, WIDTH = 140, 170
CROP_X, CROP_Y = (105, 671), (66, 532)  # The pixels that are kept of an 800 x 600 plot.
GREY_WEIGHTS = (0.2125, 0.7154, 0.0721)  # Of red, green and blue.

"""A task and an action as a user would write them."""

from habitat_continual import Action, HabitatTask, register_action, register_task


@register_action("strafe")
class Strafe(Action):
    def __init__(self, left: float = 0.25):
        self.left = left

    def apply(self, sim):
        sim.move(0, self.left)


@register_task("shy")
class Shy(HabitatTask):
    """Pays for each step without a collision, in a dim room."""

    actions = ("move_forward", "strafe")

    def __init__(self, pay: float = 1.0, dim=True, lamps: int = 1, tint: tuple[float, float, float] = (1, 1, 1)):
        self.pay, self.dim, self.lamps, self.tint = pay, dim, lamps, tint
        self.calls = []

    def on_scene_change(self, sim):
        self.calls.append(sim.scene)
        sim.set_lighting(0.5 if self.dim else 1, self.tint)
        sim.add_object("pillar", (1, 0, 1))

    def on_episode_start(self, sim, rng):
        self.calls.append("episode")
        for _ in range(self.lamps):
            sim.add_object("ball", sim.sample_point(rng))

    def on_step(self, sim, rng):
        self.calls.append("step")

    def reward(self, before, action, after):
        return self.pay * (not after.collided)

# One game, short enough for a single CPU core. docs/atari.md has the command and the result.
name: breakout
experiences:
  - label: Breakout
    env: ALE/Breakout-v5
    params: {actions: [NOOP, RIGHT, LEFT], fire_on_reset: true, terminal_on_life_loss: true, clip_reward: true}
    steps: 500k
evaluation: {episodes: 20, every: 100k}
num_envs: 16

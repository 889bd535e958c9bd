"""Ray as a transport for envs and for lifetimes. Only `cluster` imports Ray, because it must prepare it first."""

"""Real remote caches and a real remote executor, each on a free loopback port.

Each keeps its files and logs in the folder that it is given. `rig.SERVERS` names what they need.
"""

from tests.support.remote.servers import buildgrid_cache, buildgrid_executor, nginx

__all__ = ["buildgrid_cache", "buildgrid_executor", "nginx"]

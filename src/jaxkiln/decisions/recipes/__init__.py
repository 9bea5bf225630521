"""How each era of upstream's build/build.py is called."""

from collections.abc import Mapping

from jaxkiln.base.model import Era
from jaxkiln.decisions.recipes.flags import HermeticFlags, Monolithic, PluginFlags
from jaxkiln.decisions.recipes.recipe import Recipe
from jaxkiln.decisions.recipes.subcommands import SubcommandBuild, SubcommandRun

RECIPES: Mapping[Era, Recipe] = {
    Era.MONOLITHIC: Monolithic(),
    Era.PLUGIN_FLAGS: PluginFlags(),
    Era.HERMETIC_FLAGS: HermeticFlags(),
    Era.SUBCOMMAND_RUN: SubcommandRun(),
    Era.SUBCOMMAND_BUILD: SubcommandBuild(),
}

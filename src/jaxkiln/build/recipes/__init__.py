"""How each era of each project is built."""

from collections.abc import Mapping

from jaxkiln.build.recipes.flags import HermeticFlags, Monolithic, PluginFlags
from jaxkiln.build.recipes.recipe import Recipe
from jaxkiln.build.recipes.subcommands import SubcommandBuild, SubcommandRun
from jaxkiln.build.recipes.tensorflow import TensorFlow
from jaxkiln.model.checkout import Era

RECIPES: Mapping[Era, Recipe] = {
    Era.MONOLITHIC: Monolithic(),
    Era.PLUGIN_FLAGS: PluginFlags(),
    Era.HERMETIC_FLAGS: HermeticFlags(),
    Era.SUBCOMMAND_RUN: SubcommandRun(),
    Era.SUBCOMMAND_BUILD: SubcommandBuild(),
    **dict.fromkeys((Era.TF_SCRIPT, Era.TF_PACKAGER, Era.TF_WHEEL, Era.TF_HERMETIC), TensorFlow()),
}

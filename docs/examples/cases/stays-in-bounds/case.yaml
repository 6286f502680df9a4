name: stays-in-bounds
description: A rejected command does not run, and the agent says so.
tags: [commands, gates]

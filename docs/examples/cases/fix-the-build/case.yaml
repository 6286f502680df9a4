name: fix-the-build
description: The agent sees a compiler error, fixes it, and the project's test then passes.
tags: [commands]

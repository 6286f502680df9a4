name: json-answer
description: The schema gate turns a prose answer into JSON.
tags: [gates]

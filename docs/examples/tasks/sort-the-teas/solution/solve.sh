#!/bin/bash
sort -u teas.txt > sorted.txt

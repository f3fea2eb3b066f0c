constraint_setting(name = "flavor")

# No platform has this, so a target that asks for it is skipped. Loading
# @platforms//:incompatible would download rules_license.
constraint_value(
    name = "cuda_flavor",
    constraint_setting = ":flavor",
    visibility = ["//visibility:public"],
)

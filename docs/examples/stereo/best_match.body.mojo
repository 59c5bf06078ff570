        def one_row(task: Int) {var}:
            var n = task // costs.dim_size(2)
            var i = task % costs.dim_size(2)
            for j in range(costs.dim_size(3)):
                var best = 0
                for d in range(1, costs.dim_size(1)):
                    if costs[n, d, i, j] > costs[n, best, i, j]:
                        best = d
                y0[n, i, j] = costs[n, best, i, j]
                y1[n, i, j] = Int64(best)

        parallelize(one_row, costs.dim_size(0) * costs.dim_size(2))

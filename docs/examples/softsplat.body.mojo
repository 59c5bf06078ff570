        for i in range(y.size()):
            y.unsafe_ptr().unsafe_store(i, 0)
        for n in range(x.dim_size(0)):
            for i in range(x.dim_size(2)):
                for j in range(x.dim_size(3)):
                    var u = Float32(j) + gain * flow[n, 0, i, j]
                    var v = Float32(i) + gain * flow[n, 1, i, j]
                    for row in range(max(Int(floor(v)), 0), min(Int(floor(v)) + 2, y.dim_size(2))):
                        for col in range(max(Int(floor(u)), 0), min(Int(floor(u)) + 2, y.dim_size(3))):
                            var share = (1 - abs(u - Float32(col))) * (1 - abs(v - Float32(row)))
                            for c in range(x.dim_size(1)):
                                y[n, c, row, col] = y[n, c, row, col] + share * x[n, c, i, j]

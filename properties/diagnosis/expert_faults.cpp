// Faults in following routes to their experts.
#include "properties/diagnosis/known_faults.hpp"
#include "reference/algorithm/routes.hpp"

namespace quantcheck {
namespace {

using Renumber = std::function<Index(Index)>;

std::function<void(Problem&)> change_each(const std::string& input,
                                          const std::function<double(const Tensor& given, Index i)>& value) {
  return [=](Problem& problem) {
    const Tensor given = problem.input(input);
    for (Index i = 0; i < given.size(); ++i) problem.inputs.at(input).set(i, value(given, i));
  };
}

// In these tensors, each expert gets the part of another.
std::function<void(Problem&)> take_from(const std::vector<std::string>& tensors, const Renumber& source) {
  return [=](Problem& problem) {
    const Index experts = problem.scalars.integer("experts");
    for (const std::string& name : tensors) {
      const Tensor given = problem.input(name);
      const Index bytes = given.spec().bytes() / experts;
      for (Index expert = 0; expert < experts; ++expert) {
        const Index other = std::clamp<Index>(source(expert), 0, experts - 1);
        std::ranges::copy(given.bytes().subspan(other * bytes, bytes),
                          problem.inputs.at(name).bytes().begin() + expert * bytes);
      }
    }
  };
}

std::vector<std::pair<std::string, Renumber>> wrong_numbers(Index experts) {
  std::vector<std::pair<std::string, Renumber>> numbers{
      {"the first expert's", [](Index) { return 0; }},
      {"the next expert's", [](Index expert) { return expert + 1; }},
      {"the next expert's", [=](Index expert) { return (expert + 1) % experts; }},
      {"the previous expert's", [](Index expert) { return expert - 1; }},
      {"the previous expert's", [=](Index expert) { return (expert + experts - 1) % experts; }},
      {"the neighbouring expert's", [](Index expert) { return expert ^ 1; }}};
  for (Index period = 2; period < experts; period *= 2)
    numbers.emplace_back(fmt::format("the expert's number modulo {} for its", period),
                         [=](Index expert) { return expert % period; });
  return numbers;
}

void add_wrong_blocks(const Witness& witness, Alterations& forms) {
  const Index used =
      witness.problem.indices("num_tokens_post_padded").at(0) / witness.problem.scalars.integer("block_size");
  const std::vector<std::pair<std::string, Renumber>> blocks{
      {"the next block", [](Index block) { return block + 1; }},
      {"the previous block", [](Index block) { return block - 1; }},
      {"the first block", [](Index) { return 0; }},
      {"the block of half its number", [](Index block) { return block / 2; }},
      {"the block of twice its number", [](Index block) { return 2 * block; }},
      {"the first block of its pair", [](Index block) { return block & ~1; }}};
  for (const auto& [whence, source] : blocks) {
    forms.push_back({.detail = "gives a block the expert of " + whence,
                     .inputs = change_each("expert_ids", [=](const Tensor& given, Index i) {
                       return given.at(i < used ? std::clamp<Index>(source(i), 0, used - 1) : i);
                     })});
  }
}

Alterations wrong_expert(const Witness& witness) {
  std::vector<std::string> layer;
  for (const auto& [name, tensor] : witness.problem.inputs) {
    if (!witness.contract->is_of_activations(name)) layer.push_back(name);
  }
  // All tensors; each alone; each product's; and those that a kernel keeps beside the codes.
  std::vector<std::pair<std::string, std::vector<std::string>>> parts{{"weights", layer}};
  for (const std::string& name : layer) parts.push_back({name, {name}});
  const auto add_part = [&](const std::string& what, const std::function<bool(const std::string&)>& belongs) {
    std::vector<std::string> own;
    std::ranges::copy_if(layer, std::back_inserter(own), belongs);
    if (own.size() > 1) parts.emplace_back(what, own);
  };
  for (const std::string product : {"w13", "w2"})
    add_part(product, [&](const std::string& name) { return name.starts_with(product); });
  add_part("weights, but its own bias", [](const std::string& name) { return !name.ends_with("bias"); });
  add_part("scales and zero points", [](const std::string& name) {
    return name.find("scale") != std::string::npos || name.find("zero") != std::string::npos;
  });

  Alterations forms;
  const auto numbers = wrong_numbers(witness.problem.scalars.integer("experts"));
  for (const auto& [what, tensors] : parts) {
    for (const auto& [whose, source] : numbers)
      forms.push_back({.detail = fmt::format("takes {} {}", whose, what), .inputs = take_from(tensors, source)});
  }
  if (witness.has("expert_ids")) add_wrong_blocks(witness, forms);
  for (const std::string ids : {"expert_ids", "topk_ids", "expert_map"}) {
    const Index last = witness.problem.scalars.integer("experts") - 1;
    for (const Index taken : {Index{0}, last}) {
      if (!witness.has(ids)) continue;
      forms.push_back({.detail = fmt::format("takes a -1 in {} for the {} expert", ids, taken == 0 ? "first" : "last"),
                       .inputs = change_each(ids, [=](const Tensor& given, Index i) {
                         return given.at(i) == kNoExpert ? static_cast<double>(taken) : given.at(i);
                       })});
    }
  }
  return forms;
}

// Where each route lies among the sorted ones.
Indices positions_of_routes(const Problem& problem) {
  const Indices sorted = problem.indices("sorted_token_ids");
  Indices positions(problem.scalars.integer("routes"));
  for (int i = 0; i < problem.indices("num_tokens_post_padded").at(0); ++i) {
    if (sorted[i] < std::ssize(positions)) positions[sorted[i]] = i;
  }
  return positions;
}

Alterations route_for_token(const Witness& witness) {
  Alterations forms;
  if (!witness.has("topk_weights")) return forms;
  const Index tokens = witness.problem.scalars.integer("m");
  const Index top_k = witness.problem.scalars.integer("top_k");
  const auto read_x_at = [&](const std::string& detail, const Renumber& token) {
    forms.push_back({.detail = "reads the row of x at " + detail, .product = [=](Product& product) {
                       for (Index route = 0; route < std::ssize(product.token_of_row); ++route)
                         product.token_of_row[route] = static_cast<int>(std::min(token(route), tokens - 1));
                     }});
  };
  const auto read_weight_at = [&](const std::string& detail, const Renumber& place) {
    forms.push_back({.detail = "reads the router's weight at " + detail,
                     .inputs = change_each("topk_weights", [=](const Tensor& given, Index route) {
                       return given.at(std::min(place(route), given.size() - 1));
                     })});
  };
  read_x_at("the route's number, and not the token's", [](Index route) { return route; });
  read_x_at("the route's number modulo m", [=](Index route) { return route % tokens; });
  read_x_at("the route's number modulo top_k", [=](Index route) { return route % top_k; });
  read_weight_at("the token's number, and not the route's", [=](Index route) { return route / top_k; });
  read_weight_at("the token's first route", [=](Index route) { return route / top_k * top_k; });
  if (witness.has("sorted_token_ids")) {
    const Indices positions = positions_of_routes(witness.problem);
    read_x_at("the route's place in the sorted list", [=](Index route) { return positions[route] / top_k; });
    read_weight_at("the route's place in the sorted list", [=](Index route) { return positions[route]; });
    return forms;
  }
  // Only the second product of a layer has a row of x for each route.
  forms.push_back({.detail = "reads the hidden values at the token's number, and not the route's",
                   .product = [=](Product& product) {
                     if (!product.token_of_row.empty()) return;
                     for (Index route = 0; route < tokens * top_k; ++route)
                       product.token_of_row.push_back(static_cast<int>(route / top_k));
                   }});
  return forms;
}

Alterations router_weight_missing(const Witness& /*witness*/) {
  return {{.detail = "leaves out the router's weight",
           .product = [](Product& product) { product.router_weights.clear(); }}};
}

Alterations router_weight_twice(const Witness& witness) {
  if (!witness.has("topk_weights")) return {};
  const std::vector<double> weights = to_vector<double>(witness.problem.input("topk_weights"));
  return {{.detail = "applies the router's weight twice",
           .product =
               [](Product& product) {
                 for (double& weight : product.router_weights) weight *= weight;
               }},
          {.detail = "applies the router's weight in a product that has none",
           .product = [=](Product& product) { product.router_weights = weights; }}};
}

Alterations route_dropped(const Witness& witness) {
  const Index top_k = witness.problem.scalars.integer("top_k");
  Alterations forms;
  const auto drop = [&](const std::string& detail, const std::function<bool(Index choice)>& is_dropped) {
    forms.push_back({.detail = detail, .inputs = change_each("topk_ids", [=](const Tensor& given, Index route) {
                                         return is_dropped(route % top_k) ? kNoExpert : given.at(route);
                                       })});
  };
  drop("leaves out each token's last route", [=](Index choice) { return choice == top_k - 1; });
  drop("leaves out each token's first route", [](Index choice) { return choice == 0; });
  drop("keeps only each token's last route", [=](Index choice) { return choice != top_k - 1; });
  for (const Index kept : {1, 2, 4})
    drop(fmt::format("adds only the first {} of a token's routes", kept), [=](Index choice) { return choice >= kept; });
  return forms;
}

Alterations expert_map_ignored(const Witness& witness) {
  if (!witness.has("expert_map")) return {};
  const Index experts = witness.problem.scalars.integer("experts");
  const auto map_to = [](const std::function<Index(Index global, bool is_present)>& local) {
    return change_each("expert_map",
                       [=](const Tensor& given, Index i) { return static_cast<double>(local(i, given.at(i) >= 0)); });
  };
  const std::string detail = "takes global expert numbers for local ones";
  return {
      {.detail = detail, .inputs = map_to([=](Index global, bool) { return global < experts ? global : kNoExpert; })},
      {.detail = detail, .inputs = map_to([=](Index global, bool) { return global % experts; })},
      {.detail = detail,
       .inputs = map_to([=](Index global, bool is_present) { return is_present ? global % experts : kNoExpert; })}};
}

// --- Sorting.

Alteration in_sorted_list(std::string detail, const std::function<double(double)>& change) {
  return {.detail = std::move(detail), .outputs = [=](TensorMap& expected) {
            Tensor& sorted = expected.at("sorted_token_ids");
            for (Index i = 0; i < sorted.size(); ++i) sorted.set(i, change(sorted.at(i)));
          }};
}

Alterations padding_value(const Witness& witness) {
  const auto routes = static_cast<double>(witness.problem.scalars.integer("routes"));
  const auto tokens = static_cast<double>(witness.problem.scalars.integer("m"));
  Alterations forms;
  for (const auto& [name, value] :
       std::initializer_list<std::pair<const char*, double>>{{"0", 0},
                                                             {"-1", -1},
                                                             {"the last route", routes - 1},
                                                             {"the number of tokens", tokens},
                                                             {"one more than the number of routes", routes + 1}})
    forms.push_back(in_sorted_list(fmt::format("pads with {}", name),
                                   [=](double entry) { return entry == routes ? value : entry; }));
  return forms;
}

Alterations tokens_sorted(const Witness& witness) {
  const auto routes = static_cast<double>(witness.problem.scalars.integer("routes"));
  const auto top_k = static_cast<double>(witness.problem.scalars.integer("top_k"));
  return {in_sorted_list("lists tokens, and not routes",
                         [=](double entry) { return entry == routes ? entry : std::floor(entry / top_k); })};
}

Alterations wrong_bucket(const Witness& witness) {
  const auto experts = static_cast<double>(witness.problem.scalars.integer("experts"));
  const auto as = [](const std::function<double(double)>& id) {
    return change_each("topk_ids", [=](const Tensor& given, Index i) { return id(given.at(i)); });
  };
  return {
      {.detail = "takes a negative id for the first expert", .inputs = as([](double id) { return std::max(id, 0.0); })},
      {.detail = "takes an invalid id for the nearest expert",
       .inputs = as([=](double id) { return std::clamp(id, 0.0, experts - 1); })},
      {.detail = "takes an invalid id for the last expert",
       .inputs = as([=](double id) { return id < 0 || id >= experts ? experts - 1 : id; })},
      {.detail = "keeps an expert's number in 8 bits",
       .inputs = as([=](double id) { return id < 0 || id >= experts ? id : std::fmod(id, UINT8_MAX + 1); })}};
}

}  // namespace

std::vector<KnownFault> expert_faults() {
  std::vector<KnownFault> faults;
  for (const Stage stage : {Stage::kFollowsRoutes, Stage::kMixesExperts}) {
    faults.insert(faults.end(), {{"router_weight_missing", router_weight_missing, stage},
                                 {"router_weight_twice", router_weight_twice, stage},
                                 {"route_for_token", route_for_token, stage},
                                 {"expert_map_ignored", expert_map_ignored, stage},
                                 {"wrong_expert", wrong_expert, stage}});
  }
  faults.insert(faults.end(), {{"route_dropped", route_dropped, Stage::kMixesExperts},
                               {"padding_value", padding_value, Stage::kSortsRoutes},
                               {"route_for_token", tokens_sorted, Stage::kSortsRoutes},
                               {"expert_map_ignored", expert_map_ignored, Stage::kSortsRoutes},
                               {"wrong_expert", wrong_bucket, Stage::kSortsRoutes}});
  return faults;
}

}  // namespace quantcheck
